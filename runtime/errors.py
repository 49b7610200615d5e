"""The exceptions for errors that a user can fix."""


class UserError(Exception):
    """An error in the input or the system. The message is one line that names the cause and the fix."""


class UnsupportedGraphError(UserError):
    """TensorRT rejects a graph or its INT8 ranges, so other builder options cannot help."""


def check_format_version(path: object, version: int, max_version: int) -> None:
    """Raise ``UserError`` if the format ``version`` of the file at ``path`` exceeds ``max_version``."""
    if version > max_version:
        raise UserError(
            f"{path} is from a newer release (format {version}; this one reads up to format {max_version}): "
            "upgrade with `git pull`"
        )
