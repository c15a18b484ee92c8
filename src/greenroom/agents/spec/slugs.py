import re
import unicodedata


def slugify(name: str) -> str:
    """`Relatório Q&A` is `relatorio-q-a`. Empty when the name has no Latin letter or digit."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    bare = "".join(char for char in letters if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9]+", "-", bare).strip("-")[:60].rstrip("-")
