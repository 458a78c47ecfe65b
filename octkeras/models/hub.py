"""Weights from a repository on huggingface.co that the user names, with the user's own token if it is gated."""

from pathlib import Path, PurePosixPath

from ..support.errors import UserError

HUB_FILE = "model.safetensors"


def repository_files(name: str) -> dict[str, Path]:
    """From OWNER/MODEL or OWNER/MODEL/FILE, to the downloaded files by the names to store them under."""
    owner, model, *rest = name.split("/", 2)
    repository, filename = f"{owner}/{model}", rest[0] if rest else HUB_FILE
    weights = _download(repository, filename)
    if weights is None:
        raise UserError(f"{repository} has no file '{filename}'. Name the file of its weights: {repository}/FILE.")
    if filename != HUB_FILE:
        return {PurePosixPath(filename).name: weights}
    found = {f"{model}.safetensors": weights, f"{model}.json": _download(repository, "config.json")}
    return {target: path for target, path in found.items() if path}


def _download(repository: str, filename: str) -> Path | None:
    """None if the repository has no such file. The client finds the token, and sends it to the hub alone."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    except errors.GatedRepoError:
        raise UserError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, "
            "then give your own token with `hf auth login` or in HF_TOKEN."
        ) from None
    except Exception as error:  # the client's errors share no base, and change with its HTTP library
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        raise UserError(
            f"Cannot get '{filename}' of {repository} ({type(error).__name__} from huggingface.co). Check the name and "
            "the connection. A private or gated repository needs your own token, from `hf auth login` or in HF_TOKEN."
        ) from None
