"""What a keeper tells the process that it starts."""

import dataclasses
import json

from a3c_ps.cluster.topology import Task
from a3c_ps.config.options import HostOptions


@dataclasses.dataclass(frozen=True)
class Orders:
    task: Task
    options: HostOptions
    logdir: str
    keeper_pid: int
    last_chance: bool  # Another crash will not be restarted.
    cores: list[int]  # To keep to; empty: any.

    def encode(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Orders":
        values = json.loads(text)
        task = Task(**values["task"] | {"ps_hosts": tuple(values["task"]["ps_hosts"])})
        return cls(**values | {"task": task, "options": HostOptions(**values["options"])})
