"""How often the harness calls a kernel faster than its own copy, and finds a true 10% gain.

The kernel is a threaded softmax of 4096x1024 floats. Its slower parent does the same work on
the same rows, and then spins until the call has taken a tenth longer.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

from catalogue import c_kernel, problem

from memkernel.harness.judge import Judge

SOFTMAX = """
double omp_get_wtime(void), start = omp_get_wtime();
#pragma omp declare simd notinbranch
float expf(float) __attribute__((const));
#pragma omp parallel for
for (long i = 0; i < rows; i++) {
    float *in = x + i * cols, *out = y + i * cols, peak = -INFINITY, sum = 0;
    #pragma omp simd reduction(max:peak)
    for (long j = 0; j < cols; j++) peak = in[j] > peak ? in[j] : peak;
    #pragma omp simd reduction(+:sum)
    for (long j = 0; j < cols; j++) sum += out[j] = expf(in[j] - peak);
    #pragma omp simd
    for (long j = 0; j < cols; j++) out[j] *= 1 / sum;
}
double end = start + (omp_get_wtime() - start) * STRETCH;
while (omp_get_wtime() < end) {}
"""


def softmax(stretch):
    source = c_kernel(SOFTMAX.replace("STRETCH", str(stretch)))
    return source.replace('"-O2"', '"-O3", "-march=native", "-fno-math-errno"')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parts = {"copy": (1.0, False), "copy-busy": (1.0, True), "gain": (1.1, False)}
    parts["gain-busy"] = (1.1, True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:3])
    options = parser.parse_args()
    with Judge(problem("return x.softmax(1)", rows=4096, cols=1024)) as judge:
        for part in options.parts:
            stretch, busy = parts[part]
            outcomes, seconds = Counter(), []
            with ExitStack() as stack:
                if busy:
                    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                    stack.callback(hog.kill)
                for _ in range(options.trials):
                    start = time.monotonic()
                    findings = judge.judge(softmax(1.0), softmax(stretch))
                    seconds.append(time.monotonic() - start)
                    outcomes[findings.against.get("parent", {}).get("outcome", "failed")] += 1
            print(f"{part}: {dict(outcomes)}, median {statistics.median(seconds):.2f} s a trial")


if __name__ == "__main__":
    main()
