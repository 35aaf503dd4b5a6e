"""What can go wrong. Failures inside genai keep their own types."""


class Error(Exception):
    """`code` names the cause for programs, and stays the same between releases."""

    code: str


class ModelError(Error):
    """The model cannot be used here, whatever it is asked."""

    code = "model-invalid"


class InvalidRequestError(Error, ValueError):
    """This request cannot be answered. The model stays ready for the next one."""

    code = "request-invalid"


class ImageError(InvalidRequestError):
    code = "image-invalid"


class ImageTooLargeError(ImageError):
    code = "image-too-large"


class PromptTooLongError(InvalidRequestError):
    code = "prompt-too-long"

    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__(tokens, limit)
        self.tokens = tokens
        self.limit = limit

    def __str__(self) -> str:
        return f"The prompt takes {self.tokens} tokens, and it must fit in {self.limit} together with its answer."
