"""The page of `audit --report`."""

from pathlib import Path

from ..data.audit.audit import Audit
from ..data.readers.provenance import how_it_was_read
from ..recipe import load_recipe
from ..support import files
from ..support.errors import UserError
from .html_pages import environment, is_replaceable
from .previews import previews

_SHOWN = 24


def require_replaceable(path: Path) -> None:
    """Refuse a `path` that holds anything but an earlier page of the audit."""
    if path.is_dir():
        raise UserError(f"'{path}' is a folder. Give --report a file name, such as audit.html.")
    if not is_replaceable(path, "audit"):
        raise UserError(f"'{path}' exists, and is no page of an audit. Give --report another name.")


def write_audit_page(path: Path, audit: Audit) -> None:
    """Write an audit's findings, and some scans as they are prepared, to an HTML file at `path`."""
    scans = audit.dataset.cases if "oct" in audit.dataset.modalities and not audit.colour else []
    shown = list(previews(scans, audit.findings, load_recipe("default"), _SHOWN))
    name, read = audit.dataset.source.name, list(how_it_was_read(audit.dataset))
    template = environment().get_template("audit.html")
    files.write(path, template.render(name=name, summary=audit.summary(), read=read, previews=shown))
