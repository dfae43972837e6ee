"""Writing files that another program may read at any moment."""

from pathlib import Path


def replace(path: Path, text: str) -> None:
    """Renames within the folder, which is the only kind of rename that containerd 1.6 notices."""
    if path.exists() and path.read_text() == text:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)
