"""SPIRAL's canvases. Importing this registers them: `gymnasium.make("a3c_ps.painting:mnist")`."""

import gymnasium

from a3c_ps.config.canvas import CANVASES

for _name in CANVASES:
    gymnasium.register(_name, "a3c_ps.painting.canvas:from_flags", kwargs={"env": _name})
