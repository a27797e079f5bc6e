"""on_terminal.py ANSWERS COMMAND...: runs it on a terminal, as a slow typist would.

ANSWERS is JSON: what to type after each pattern. Prints the screen, and exits as the command does.
"""

import json
import os
import pty
import re
import select
import sys
from contextlib import suppress

answers = json.loads(sys.argv[1])
pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[2], sys.argv[2:])

unanswered = ""
with suppress(OSError):
    while True:
        if select.select([terminal], [], [], 0.3)[0]:
            shown = os.read(terminal, 4096)
            os.write(1, shown)
            unanswered += shown.decode(errors="replace")
        # Only the last thing on the screen is answered, so a prompt that another hides is not.
        elif typed := [text for cue, text in answers.items() if re.search(f"{cue}$", unanswered)]:
            os.write(terminal, typed[0].encode())
            unanswered = ""
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
