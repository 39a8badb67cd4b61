"""The judge: a language model that reads a call and gives a probability. No framework is needed."""

from sayso.guard.judge.protocol import Judge, JudgeError, JudgeReply, JudgeRequest

__all__ = ["Judge", "JudgeError", "JudgeReply", "JudgeRequest"]
