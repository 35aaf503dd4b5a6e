"""A conversation with a model that stays loaded."""

from collections.abc import Sequence

from edgebuild import events, option_values
from edgebuild.errors import RefusalError
from edgebuild.inference.images import read_image
from edgebuild.inference.launch import Launch
from edgebuild.inference.preflight import require_image_support
from edgebuild.inference.prompts import runtime_errors
from edgebuild.inference.protocol import Answer
from edgebuild.inference.worker import ResidentWorker
from edgebuild.option_values import StrPath
from edgebuild_runtime.chat import IMAGE_LIMIT, ChatFormat
from edgebuild_runtime.messages import Message, Request, Sampling


class Conversation:
    """What `chat` gives. Each question is asked after the earlier questions and answers, with their pictures."""

    def __init__(
        self,
        launch: Launch,
        worker: ResidentWorker,
        chat_format: ChatFormat,
        *,
        system: str | None,
        sampling: Sampling,
        max_new_tokens: int,
    ) -> None:
        self._launch = launch
        self._worker = worker
        self._format = chat_format
        self._opening = [Message("system", system)] if system else []
        self._sampling = sampling
        self._max_new_tokens = max_new_tokens
        self._history: list[Message] = []

    def ask(self, prompt: str, images: StrPath | Sequence[StrPath] = ()) -> Answer:
        """The oldest exchanges are forgotten where they no longer fit. A refused question changes nothing."""
        paths = option_values.paths(images)
        require_image_support(self._launch.config, self._launch.info, images=len(paths))
        question = Message("user", prompt, [read_image(path) for path in paths])
        history = self._history
        while True:
            try:
                answer = self._answer(question, history)
                break
            except RefusalError as refusal:
                if not history or refusal.findings[0].code not in ("prompt-too-long", "genai-one-image"):
                    raise
                history = history[2:]
        forgotten = (len(self._history) - len(history)) // 2
        if forgotten:
            events.say(f"To make room, the model forgot the oldest {forgotten} of {len(self._history) // 2} exchanges.")
        self._history = [*history, question, Message("assistant", answer.text)]
        return answer

    def cancel(self) -> None:
        """End the answer that is being made. A signal handler or another thread may call this."""
        self._worker.cancel()

    def clear(self) -> None:
        """Forget all but the system prompt."""
        self._history = []

    def _answer(self, question: Message, history: Sequence[Message]) -> Answer:
        messages = [*self._opening, *history, question]
        images = sum(len(message.images) for message in messages)
        require_image_support(self._launch.config, self._launch.info, images=images)
        if images > IMAGE_LIMIT:
            raise RefusalError("prompt-too-long", f"A prompt can have at most {IMAGE_LIMIT} images.", "Show fewer.")
        with runtime_errors():
            prompt = self._format.render(messages)
            request = Request([prompt.text], prompt.images, self._max_new_tokens, self._sampling)
        return self._worker.ask(question.text, request, events.stream)
