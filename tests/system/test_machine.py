import pytest

from nbgraph.system import machine


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/memory.max": "1000", "job/step/memory.max": "max"}),
        ("0::/job", {"job/cpu.max": "50000 100000", "job/memory.max": "2000", "job/memory.high": "1000"}),
        (
            "4:cpu,cpuacct:/job\n3:memory:/job",
            {
                "cpu/job/cpu.cfs_quota_us": "100",
                "cpu/job/cpu.cfs_period_us": "100",
                "memory/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_a_container_limits_cores_and_memory(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 1000)
    (tmp_path / "membership").unlink()
    assert machine.usable_cores() == 8
