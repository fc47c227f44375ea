"""Runs a command, then prints a line with its seconds and its peak bytes of memory.

A child starts with its parent's peak, so the parent has to be a small process such as this.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    code = subprocess.call(sys.argv[1:])
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"\n{seconds} {peak * (1 if sys.platform == 'darwin' else 1024)}")
    sys.exit(code)
