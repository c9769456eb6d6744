"""What mrseg raises when it refuses. Each message is one line: the file, the cause, the remedy."""


class MrsegError(Exception):
    """Any refusal. `exit_code` is what the command line returns for it."""

    exit_code = 1


class OptionError(MrsegError, ValueError):
    """A setting is invalid, or cannot be combined with another."""

    exit_code = 2


class InputError(MrsegError, ValueError):
    """A file is missing, unreadable, too large, or not one 3D image."""

    exit_code = 3


class NotABrainError(MrsegError):
    """The image was read, but no brain can be found in it."""

    exit_code = 4


class OutputError(MrsegError):
    """The results cannot be written, or would replace something that they must not."""

    exit_code = 5
