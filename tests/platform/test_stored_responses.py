"""Stored responses on either database."""

import json


def test_a_conversation_outlives_its_server(start):
    with start() as first:
        first.staged("echo")
        # As JavaScript sends a text that it has cut inside an emoji.
        body = json.dumps({"input": "Cut \ud83d \x00", "metadata": {"note": "é"}})
        url = f"{first.gateway('echo')}/v1/responses"
        opening = first.http.post(url, content=body, headers=first.headers).json()
        last = first.openai("echo").responses.create(input="On", previous_response_id=opening["id"])
    with start(token=first.token) as second:
        responses = second.openai("echo").responses
        assert responses.retrieve(opening["id"]).to_dict() == opening
        events = responses.create(
            input="Last", previous_response_id=last.id, background=True, stream=True
        )
        ended = list(events)[-1].response
        assert ended.output_text == "[mock:echo] Last"
        log = second.get(f"/jobs/{ended.greenroom['job']}/log")
        assert len(log[0]["event"]["messages"]) == 4
