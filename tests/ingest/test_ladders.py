import pytest

from tests.ingest.repositories import (
    COALESCED,
    NAIVE,
    NORM,
    PADDED,
    SCALE,
    TILED,
    WIDE,
    examples,
    read,
    write,
)

STEPS = {"1_naive": NAIVE, "2_rows": COALESCED, "3_tiles": TILED, "10_padded": PADDED}
LADDER = {f"src/{name.replace('10', '4')}.cu": source for name, source in STEPS.items()}


def table(heading, *figures):
    rows = "".join(f"| {n}: step | {figure} |\n" for n, figure in enumerate(figures, 1))
    return f"On an NVIDIA H100:\n\n<!-- results -->\n| Kernel | {heading} |\n|---|---|\n{rows}"


def techniques(memory):
    return [example.technique for example in examples(memory, "ladder")]


def test_without_timings_each_step_is_a_lesson_and_nothing_is_claimed(memory, repository):
    assert read(memory, write(repository, LADDER))["added"]["attempts"] == 0
    assert set(techniques(memory)) == {"coalescing", "shared-memory-tile", "padding"}
    assert {example.provenance.claimed_speedup for example in examples(memory)} == {None}
    assert {example.provenance.licence for example in examples(memory)} == {"none found"}


@pytest.mark.parametrize(
    "readme",
    [
        table("GFLOP/s", "`500`", "**2,000**", "4000", "3200"),
        table("Time (ms)", "8", "2", "1.0", "1.25").replace("\n", "\r\n"),
        "\ufeff" + table("TIME", "8 ms", "2ms", "1000 us", "1250 \u00b5s"),
    ],
)
def test_published_timings_decide_and_a_slower_step_is_a_pitfall(memory, repository, readme):
    read(memory, write(repository, LADDER | {"README.md": readme}))
    assert techniques(memory) == ["coalescing", "shared-memory-tile"]
    assert examples(memory, "ladder")[0].provenance.claimed_speedup == 4
    attempts = memory.attempts()[::-1]
    assert [a.speedup.parent for a in attempts] == pytest.approx([None, 4, 2, 0.8])
    assert {(a.trust, a.hardware) for a in attempts} == {("claimed", "H100")}
    suggestion = memory.suggest(source=TILED, k=30)
    assert [pitfall.source for pitfall in suggestion.pitfalls] == [PADDED]
    [padding] = [item for item in suggestion.items if item.motif.technique == "padding"]
    assert "claimed slower 1 time" in padding.why
    assert (padding.evidence.wins, padding.evidence.losses) == (0, 0)
    assert not any(read(memory, repository)["added"].values())


def test_steps_timed_at_different_sizes_are_not_compared(memory, repository):
    readme = "| Kernel | N | ms |\n|-|-|-|\n| 1 | 4096 | 9 |\n| 2 | 512 | 1 |\n"
    assert read(memory, write(repository, LADDER | {"README.md": readme}))["added"]["attempts"] == 0


def test_numbered_functions_take_their_notes_from_the_header(memory, repository):
    header = "/*\nversion 2 moves four floats at once\nversion 3 is a naive one again\n*/\n"
    bodies = SCALE, WIDE, WIDE.replace("*x", "*__restrict__ x")
    text = "".join(body.replace("scale(", f"scale_kernel{n}(") for n, body in enumerate(bodies, 1))
    read(memory, write(repository, {"scale.cu": header + text}))
    [example] = examples(memory)
    assert example.provenance.claim == "version 2 moves four floats at once"
    assert example.provenance.lines == (14, 15)


def test_numbers_that_are_not_versions_make_no_ladder(memory, repository):
    files = {"tutorial/01_scale.cu": SCALE, "tutorial/02_matmul.cu": TILED}
    files |= {"scale_fp16.cu": SCALE, "scale_fp32.cu": WIDE, "stage1.cu": SCALE, "stage2.cu": WIDE}
    read(memory, write(repository, files))
    assert techniques(memory) == []


def test_suggest_offers_the_next_step_and_not_one_already_taken(memory, repository):
    read(memory, write(repository, LADDER))

    def offered(source, k):
        return {item.motif.technique for item in memory.suggest(source=source, k=k).items}

    assert "coalescing" in offered(NAIVE, 3)
    assert not {"coalescing", "shared-memory-tile"} & offered(TILED, 100)
    assert len(offered(NAIVE, 5)) == 5


def test_what_cannot_be_read_is_skipped_with_its_reason(memory, repository, tmp_path):
    outside = write(tmp_path / "outside", {"secret.cu": WIDE})
    files = {
        "binary.cu": b"\x7fELF\0\0",
        "huge.cu": SCALE * 10_000,
        "latin.cu": f"\n// caf\xe9\n{SCALE}".encode("latin-1"),
        "broken.py": "import triton\ndef (",
        "broken.cu": "__global__ ) }{ ((",
        "windows.cu": ("\ufeff" + SCALE.replace("\n", "\r\n")).encode(),
        "wide.py": NORM.encode("utf-16"),
        ".hidden/k.cu": TILED,
        "env/pyvenv.cfg": "",
        "env/k.cu": TILED,
    }
    write(repository, files)
    (repository / "link.cu").symlink_to(outside / "secret.cu")
    (repository / "folder").symlink_to(outside)
    reasons = {entry["path"]: entry["reason"] for entry in read(memory, repository)["skipped"]}
    expected = {
        "binary.cu": "not a text file",
        "huge.cu": "1,000,000",
        "latin.cu": "UTF-8, at line 2",
    }
    expected |= {"broken.py": "line 2", "broken.cu": "parsed", "link.cu": "link", "folder": "link"}
    assert reasons.keys() == expected.keys()
    assert all(expected[path] in reason for path, reason in reasons.items())
    assert [kernel.name for kernel in memory.kernels()] == ["rms_norm", "scale"]
    assert memory.kernels()[1].source == SCALE.partition("\n")[2]
