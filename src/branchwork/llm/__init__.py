"""Calling a language model from a stage: stored calls, a budget, and prompts that fit the context."""

from branchwork.llm.account import OutOfBudget
from branchwork.llm.client import Client, NoUsableReply, Unusable
from branchwork.llm.model import Model
from branchwork.llm.prompts import Prompt, Prompts, PromptTooLong
from branchwork.llm.replies import Reply
from branchwork.store.spending import Expense

__all__ = [
    "Client",
    "Expense",
    "Model",
    "NoUsableReply",
    "OutOfBudget",
    "Prompt",
    "PromptTooLong",
    "Prompts",
    "Reply",
    "Unusable",
]
