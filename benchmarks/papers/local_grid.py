"""A stand-in for Flower's network, which calls each node's app in this process."""

from collections.abc import Iterable, Mapping
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity


class LocalGrid:
    """The two methods of a `Grid` that strategies call.

    Attributes:
        contexts: Each node's, by its id.
        bytes: Those of all arrays so far, in both directions.
    """

    def __init__(self, app: ClientApp, configs: Iterable[Mapping[str, Any]]) -> None:
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
        self._app, self.bytes = app, 0
        self.contexts = {
            node: Context(1, node, dict(config), RecordDict(), {})
            for node, config in enumerate(configs, 2)
        }

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        sent = list(messages)
        replies = [self._app(each, self.contexts[each.metadata.dst_node_id]) for each in sent]
        for message in filter(Message.has_content, sent + replies):
            self.bytes += sum(each.count_bytes() for each in message.content.array_records.values())
        return replies
