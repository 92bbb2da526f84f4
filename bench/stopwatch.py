"""Runs a command and measures it, from a small process: a child's peak memory starts at its parent's."""

import json
import resource
import subprocess
import sys
import time

start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True)
seconds, peak = time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps({"report": json.loads(done.stdout.splitlines()[-1]), "seconds": seconds, "peak": peak}))
