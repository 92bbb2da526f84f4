"""`Device.version_of` finds a GPU's class by its name, so no type checker compares it with the CPU's class."""

import inspect

import pytest

from nbgraph.backends.cpu.neighbors import NeighborSampler
from nbgraph.backends.cpu.optimizers import Steps
from nbgraph.methods.edges.cpu.trainer import EdgeTrainer
from nbgraph.methods.lightgcn.cpu import Propagator
from nbgraph.methods.sage.cpu import SageKernels
from nbgraph.methods.walks.cpu.pairs import PairSorter, PairTrainer
from nbgraph.methods.walks.cpu.skipgram import SkipGramTrainer
from nbgraph.methods.walks.cpu.walks import Walker

CLASSES = [NeighborSampler, Steps, EdgeTrainer, Propagator, SageKernels]
CLASSES += [PairSorter, PairTrainer, SkipGramTrainer, Walker]


def argument_counts(function):
    """The numbers of positional arguments that a function or a kernel takes, besides `self`."""
    parameters = inspect.signature(getattr(function, "py_func", function)).parameters
    listed = [parameter for name, parameter in parameters.items() if name != "self"]
    return set(range(sum(parameter.default is parameter.empty for parameter in listed), len(listed) + 1))


def mismatches(on_cpu, on_gpu):
    """The CPU's public methods that the GPU's class lacks, or that take other numbers of arguments there."""
    return [
        name
        for name, method in inspect.getmembers(on_cpu, callable)
        if not name.startswith("_")
        and not (hasattr(on_gpu, name) and argument_counts(method) <= argument_counts(getattr(on_gpu, name)))
    ]


@pytest.mark.cuda
@pytest.mark.parametrize("on_cpu", CLASSES, ids=lambda each: each.__name__)
def test_a_gpu_class_takes_the_calls_of_its_cpu_class(cuda, on_cpu):
    from nbgraph.backends.cuda.device import gpu_class

    on_gpu = gpu_class(on_cpu)
    assert not mismatches(on_cpu, on_gpu)
    own = argument_counts(on_cpu.__init__) if "__init__" in vars(on_cpu) else {0}
    assert {count + 1 for count in own} <= argument_counts(on_gpu.__init__)  # the context comes first


def test_a_missing_method_or_parameter_is_found():
    class Wrong(Steps):
        def decay(self, rows, weight): ...

    assert mismatches(Steps, Wrong) == ["decay"]
    assert "sample" in mismatches(NeighborSampler, Steps)
