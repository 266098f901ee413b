import pytest

from benchmarks.catalogue import RIGHT, WRONG


@pytest.mark.parametrize("sample", WRONG, ids=lambda sample: sample.name)
def test_wrong_kernels_fail(judge_of, sample):
    findings = judge_of(sample.problem).judge(sample.source)
    assert findings.verdict == sample.verdict, findings.error
    assert sample.check in (None, findings.error.check), findings.error
    assert findings.timing is None


@pytest.mark.parametrize("sample", RIGHT, ids=lambda sample: sample.name)
def test_awkward_kernels_pass(judge_of, sample):
    findings = judge_of(sample.problem).judge(sample.source)
    assert findings.verdict == "passed", vars(findings.error)
    assert findings.timing.median("kernel") > 0
