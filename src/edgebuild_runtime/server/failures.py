"""Why a request gets no answer. Each API puts these into its own error shape."""

from typing import Dict, Optional


class RequestError(Exception):
    """`status` is the HTTP status that OpenAI's API would give. `param` names the field at fault."""

    def __init__(self, status: int, code: str, message: str, *, param: Optional[str] = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @property
    def headers(self) -> Dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        if self.status in (429, 503):
            return {"Retry-After": "1"}
        if self.status == 500:
            # OpenAI's client would send it twice more, and what crashed one worker may crash the next.
            return {"X-Should-Retry": "false"}
        return {}


def invalid(message: str, *, code: str = "request-invalid", param: Optional[str] = None) -> RequestError:
    return RequestError(400, code, message, param=param)


def stopping() -> RequestError:
    return RequestError(503, "server-stopping", "The server is stopping.")
