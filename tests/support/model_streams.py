"""A scripted turn as the events of each wire."""

import itertools
import re

_numbers = itertools.count(1)


class Token(dict):
    """An event that carries answer text: gates and faults count these."""


def _words(text):
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else text


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _call_id(call):
    return f"call_{next(_numbers)}" if call.id is None else call.id


def chat(turn, model):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}

    def chunk(finish=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant", content="")
    for word in _words(turn.reasoning):
        yield chunk(reasoning_content=word)
    for word in _words(turn.text):
        yield Token(chunk(content=word))
    for index, call in enumerate(turn.calls):
        opening = {"index": index, "id": _call_id(call), "type": "function"}
        yield chunk(tool_calls=[{**opening, "function": {"name": call.name, "arguments": ""}}])
        for half in _halves(call.json):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    usual = "tool_calls" if turn.calls else "stop"
    yield chunk({"length": "length", "refusal": "content_filter"}.get(turn.finish, usual))
    usage = {
        "prompt_tokens": turn.usage[0],
        "completion_tokens": turn.usage[1],
        "total_tokens": sum(turn.usage),
        "prompt_tokens_details": _cache_details(turn),
    }
    yield {**head, "choices": [], "usage": usage}
    yield b"data: [DONE]\n\n"


def _cache_details(turn):
    return {"cached_tokens": turn.cached[0], "cache_write_tokens": turn.cached[1]}


def responses(turn, model):
    sequence, output = itertools.count(), []
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": model}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(sequence), **fields}

    def added(item):
        return event("output_item.added", output_index=len(output), item=item)

    def within(item, kind, **fields):
        return event(kind, output_index=len(output), item_id=item["id"], **fields)

    def done(item):
        output.append(item)
        return event("output_item.done", output_index=len(output) - 1, item=item)

    yield event("created", response={**head, "status": "in_progress", "output": []})
    if turn.reasoning:
        item = {"type": "reasoning", "id": f"rs_{next(_numbers)}", "summary": []}
        yield added(item)
        for word in _words(turn.reasoning):
            yield within(item, "reasoning_summary_text.delta", summary_index=0, delta=word)
        summary = [{"type": "summary_text", "text": turn.reasoning}]
        yield done({**item, "summary": summary, "encrypted_content": "sealed"})
    if turn.text:
        item = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant"}
        part = {"type": "output_text", "text": "", "annotations": []}
        yield added({**item, "status": "in_progress", "content": []})
        yield within(item, "content_part.added", content_index=0, part=part)
        for word in _words(turn.text):
            yield Token(within(item, "output_text.delta", content_index=0, delta=word, logprobs=[]))
        content = [{**part, "text": "".join(turn.text)}]
        yield done({**item, "status": "completed", "content": content})
    for call in turn.calls:
        item = {"type": "function_call", "id": f"fc_{next(_numbers)}", "name": call.name}
        item["call_id"] = _call_id(call)
        yield added({**item, "arguments": ""})
        for half in _halves(call.json):
            yield within(item, "function_call_arguments.delta", delta=half)
        yield done({**item, "arguments": call.json})
    usage = {
        "input_tokens": turn.usage[0],
        "output_tokens": turn.usage[1],
        "total_tokens": sum(turn.usage),
        "input_tokens_details": _cache_details(turn),
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(turn.finish)
    status = "incomplete" if reason else "completed"
    final = {"status": status, "output": output, "usage": usage}
    yield event(
        status, response=head | final | {"incomplete_details": reason and {"reason": reason}}
    )


def messages(turn, model):
    indexes = itertools.count()

    def block(start, deltas, kind=dict):
        index = next(indexes)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield kind(type="content_block_delta", index=index, delta=delta)
        yield {"type": "content_block_stop", "index": index}

    usage = {
        "input_tokens": turn.usage[0] - sum(turn.cached),
        "output_tokens": 1,
        "cache_read_input_tokens": turn.cached[0],
        "cache_creation_input_tokens": turn.cached[1],
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    if turn.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(turn.reasoning)]
        deltas.append({"type": "signature_delta", "signature": "sealed"})
        yield from block({"type": "thinking", "thinking": "", "signature": ""}, deltas)
    if turn.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(turn.text)]
        yield from block({"type": "text", "text": ""}, deltas, Token)
    for call in turn.calls:
        deltas = [{"type": "input_json_delta", "partial_json": h} for h in _halves(call.json)]
        start = {"type": "tool_use", "id": _call_id(call), "name": call.name, "input": {}}
        yield from block(start, deltas)
    reasons = {"length": "max_tokens", "pause": "pause_turn", "refusal": "refusal"}
    delta = {"stop_reason": reasons.get(turn.finish, "tool_use" if turn.calls else "end_turn")}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": turn.usage[1]}}
    yield {"type": "message_stop"}


STREAMS = {"chat": chat, "responses": responses, "messages": messages}


def error_event(wire, message):
    if wire == "responses":
        return {"type": "error", "code": "server_error", "message": message, "sequence_number": 0}
    if wire == "messages":
        return {"type": "error", "error": {"type": "overloaded_error", "message": message}}
    return {"error": {"type": "server_error", "message": message}}
