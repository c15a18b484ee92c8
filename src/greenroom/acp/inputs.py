"""What an editor sends, in our own types."""

from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from acp import schema

from greenroom.agents.mcp_server import McpServer
from greenroom.errors import ConfigError
from greenroom.models.messages import Content, Image, Text


def content_of(block: object) -> Content:
    match block:
        case schema.TextContentBlock(text=text):
            return Text(text)
        case schema.ImageContentBlock(mime_type=kind, data=data):
            return Image.of(kind, data)
        case schema.ResourceContentBlock(uri=uri):
            return Text(f"The user points to {_place(uri)}")
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
            return Text(f"The user attached {_place(file.uri)}:\n\n{file.text}")
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as file):
            if file.mime_type and file.mime_type.startswith("image/"):
                return Image.of(file.mime_type, file.blob)
            return Text(f"The user points to {_place(file.uri)}, which is not text")
    raise ConfigError("a prompt can hold text, images and files, and no audio.")


def _place(uri: str) -> str:
    address = urlsplit(uri)
    if address.scheme != "file":
        return uri
    return unquote(address.path) + (f" ({address.fragment})" if address.fragment else "")


def servers_of(entries: Iterable[object] | None) -> tuple[McpServer, ...]:
    return tuple(map(_server, entries or ()))


def _server(entry: object) -> McpServer:
    match entry:
        case schema.McpServerStdio(name=name, command=command, args=args, env=env):
            variables = {variable.name: variable.value for variable in env}
            return McpServer(
                name=name, transport="stdio", command=command, args=tuple(args), env=variables
            )
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {header.name: header.value for header in entry.headers}
            return McpServer(name=entry.name, transport=entry.type, url=entry.url, headers=headers)
    raise ConfigError("an MCP server's transport must be stdio, http or sse.")
