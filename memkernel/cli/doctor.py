"""The command that says what this machine can do."""

import typer

from memkernel.cli.output import Json, print_json

_PROTECTIONS = {
    "limits": "time, memory, processes and file size",
    "landlock": "your files are out of a kernel's reach",
    "seccomp": "a kernel has no network",
}


def doctor(as_json: Json = False) -> None:
    """Show the devices, the toolchain, and the protections in force around a kernel."""
    from memkernel.cli import render
    from memkernel.harness import judge, machine

    found = judge.examine()
    tools = {k: v for name in ("c", "triton", "cuda") for k, v in machine.toolchain(name).items()}
    gpu = found["gpu"] and found["gpu"]["name"]
    report = {"cpu": machine.cpu_name(), "threads": machine.threads(), "gpu": gpu}
    if as_json:
        print_json(report | {"toolchain": tools, "isolation": found["isolation"]})
    else:
        missing = "NOT IN FORCE: run only code that you trust"
        render.facts(
            [
                ("cpu", f"{report['cpu']}, {report['threads']} threads"),
                ("gpu", gpu or "none: Triton is only checked, and CUDA only compiled"),
                *(
                    (name, tools.get(name, "not found"))
                    for name in ("torch", "triton", "cc", "nvcc")
                ),
                *((k, v if k in found["isolation"] else missing) for k, v in _PROTECTIONS.items()),
            ]
        )
    raise typer.Exit(0 if "cc" in tools else 1)
