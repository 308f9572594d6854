"""The process that runs one script: `child.py LUPA_FOLDER MEMORY_BYTES PARENT_PID`.

It is started as a file, without `site`, and imports next to nothing, because every run that has a
script waits for it. Lua talks to the parent itself, so no Python object is within a script's reach.
"""

import _thread
import os
import resource
import sys
import time

OUT_OF_MEMORY = 3
"""The exit status when Lua has too little memory left even to report it."""

# Gives the modules in lua/ a `require` of their own. They all bear one name in error messages.
_START = b"""
local folder = ...
python = nil
package.searchers = {function(name)
  local file <close> = assert(io.open(folder .. "/lua/" .. name .. ".lua"))
  return assert(load(file:read("a"), "=pressrun", "t"))
end}
require("main")
"""


def _exit_with(parent: int) -> None:
    # lupa lets go of the interpreter lock while Lua runs, so this goes on whatever a script does.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _deny(*_: object) -> None:
    raise AttributeError


def _main(lupa_folder: str, memory_bytes: int, parent: int) -> None:
    _thread.start_new_thread(_exit_with, (parent,))
    # A core file would hold the report's rows.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path.append(lupa_folder)
    from lupa.lua54 import LuaMemoryError, LuaRuntime

    lua = LuaRuntime(
        encoding=None,
        register_eval=False,
        register_builtins=False,
        attribute_filter=_deny,
        max_memory=0,
    )
    start, folder = lua.compile(_START), os.fsencode(__file__.rpartition(os.sep)[0])
    lua.set_max_memory(memory_bytes)
    try:
        start(folder)
    except LuaMemoryError:
        os._exit(OUT_OF_MEMORY)
    # Closing the Lua state would run the script's finalizers.
    os._exit(0)


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
