"""The real litellm, against a server of the test's own."""

import pytest

from memkernel.agent.budget import Budget, Cost, SpentError
from memkernel.agent.llm.model import ContextError, Llm, ModelError, ModelSetupError


def fault(status, text="busy"):
    return {"status": status, "text": text}


def test_a_call_is_counted_and_priced(server):
    server.script = ["hello"]
    model = Llm("openai/gpt-4o", server.url)
    call = model.complete("hi", 50)
    assert (call.reply, call.input_tokens, call.output_tokens) == ("hello", 1000, 100)
    assert call.dollars == pytest.approx(1000 * model.prices[0] + 100 * model.prices[1])


def test_a_local_model_needs_no_key_and_has_no_price(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert Llm("openai/our-own", server.url).complete("hi", 50).dollars is None


def test_rate_limits_outages_and_timeouts_are_retried(server, monkeypatch):
    monkeypatch.setattr("memkernel.agent.llm.model.TIMEOUT", 1)
    server.script = [fault(429), fault(503), {"text": "late", "delay": 2}, "at last"]
    assert Llm("openai/m", server.url).complete("hi", 50).reply == "at last"


def test_retries_end(server):
    server.script = [fault(429)] * 9
    with pytest.raises(ModelError, match="--resume"):
        Llm("openai/m", server.url).complete("hi", 50)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("status", "text", "error", "message"),
    [
        (401, "Incorrect API key: {key}", ModelSetupError, "check OPENAI_API_KEY"),
        (404, "no such model", ModelSetupError, "no such model"),
        (429, "insufficient_quota", ModelSetupError, "insufficient_quota"),
        (400, "This model's maximum context length is 2048 tokens", ContextError, "too long"),
    ],
)
def test_what_will_not_pass_stops_at_once(server, status, text, error, message):
    server.script = [fault(status, text.format(key=server.key))]
    with pytest.raises(error, match=message) as raised:
        Llm("openai/m", server.url).complete("hi", 50)
    assert len(server.requests) == 1
    assert server.key not in str(raised.value)


def test_a_key_is_neither_sent_in_a_prompt_nor_kept_from_a_reply(server):
    server.script = [f"yours is {server.key}"]
    call = Llm("openai/m", server.url).complete(f"mine is {server.key}", 50)
    assert server.key not in call.model_dump_json() + server.prompts[0]


def test_an_unknown_provider():
    with pytest.raises(ModelSetupError, match="PROVIDER/NAME"):
        Llm("no-such-model")


def test_a_reply_is_given_only_the_room_that_the_budget_has():
    spent = Cost(1, 1000, 0.5)
    assert Budget().reply_room(spent, 500, 4000, None) == 4000
    assert Budget(tokens=2500).reply_room(spent, 500, 4000, None) == 1000
    assert Budget(dollars=1).reply_room(spent, 256, 4000, (2**-10, 2**-11)) == 512
    with pytest.raises(SpentError, match=r"\$0.6"):
        Budget(dollars=0.6).reply_room(spent, 256, 4000, (2**-10, 2**-11))
