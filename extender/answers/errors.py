"""The one way in which a question fails."""


class QuestionError(Exception):
    """A question names something that does not exist, or has no answer. The message is ready to print."""
