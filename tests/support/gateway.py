"""Short ways to ask an agent through the official `openai` client."""


def user(text):
    return {"role": "user", "content": text}


def ask(client, messages="Hello", **options):
    messages = [user(messages)] if isinstance(messages, str) else messages
    return client.chat.completions.create(messages=messages, **{"model": "any", **options})


def ask_streamed(client, messages, **options):
    """The completion that the client puts together from the chunks."""
    with client.chat.completions.stream(model="any", messages=messages, **options) as stream:
        return stream.get_final_completion()


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
