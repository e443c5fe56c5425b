"""The contract of an executor."""

from collections.abc import Iterator
from functools import partial

from tts_audit.api.errors import InputError
from tts_audit.api.executor import Executor
from tts_audit.testing.fixtures import ContractContext

ERROR_MESSAGE = "The task's error message."


def check_executor_contract(executor: Executor, context: ContractContext) -> Iterator[str]:
    with executor.start() as run:
        if list(run([])):
            yield "no tasks must give no results"
        for task_count in (7, 1):
            results = sorted(run([partial(pow, number, 2) for number in range(task_count)]))
            if results != [number**2 for number in range(task_count)]:
                yield "each call of the runner must yield every task's result once"
        try:
            list(run([_raise_input_error]))
        except Exception as error:
            if (type(error), str(error)) != (InputError, ERROR_MESSAGE):
                yield "a task's error must keep its type and message, which set the exit status"
        else:
            yield "a task's error must pass through"


def _raise_input_error() -> None:
    raise InputError(ERROR_MESSAGE)
