"""A loop of your own that asks and teaches the service at MEMKERNEL_URL. It tunes a transpose."""

import ctypes
import subprocess
import tempfile
import timeit

from memkernel import Client, Report, Task

SOURCE = """float x[2048][2048] = {1}, y[2048][2048];
void run(void) { for (int t = 0; t < 2048; t += TILE) for (int i = 0; i < 2048; i++)
    for (int j = t; j < t + TILE; j++) y[j][i] = x[i][j]; }"""
task = Task(name="transpose", shapes=[[2048, 2048]], dtype="float32")
where = {"task": task, "hardware": "my CPU", "language": "c"}
untried, best = [{"TILE": 2**n} for n in range(2, 11)], None

with Client() as memory, tempfile.TemporaryDirectory() as folder:
    for number in range(4):
        parent = best.id if best else None
        params = untried.pop(memory.rank(candidates=untried, parent=parent, **where)[0].index)
        source, path = f"#define TILE {params['TILE']}\n{SOURCE}", f"{folder}/{number}.so"
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        ms = 1e3 * min(timeit.repeat(ctypes.CDLL(path).run, number=1))
        found = {"source": source, "params": params, "verdict": "passed", "latency_ms": ms}
        attempt = memory.record(Report(**where, **found, parent=parent))
        best = attempt if not best or ms < best.latency_ms else best
    print(f"Best: {best.params}, {best.latency_ms:.1f} ms. Try next:")
    for item in memory.suggest(parent=best.id, k=3).items:
        print(f"- {item.motif.title} ({item.why})")
