"""Time a call in R on a frame of numbers. Starting R and reading the data are not counted."""

import subprocess
import tempfile
from pathlib import Path


def time_in_r(package, call, frame, repeats=1):
    """Return the least seconds that `call` takes on the frame `d`, and its numbers; None without the package."""
    script = f"""
        if (!suppressMessages(require({package}))) quit()
        d <- as.data.frame(matrix(readBin("data", "double", {frame.size}), {len(frame)}, byrow = TRUE))
        names(d) <- c({", ".join(map(repr, frame))})
        took <- Inf
        for (i in seq_len({repeats})) took <- min(took, system.time(found <- {call})[["elapsed"]])
        cat(format(c(took, found), digits = 12))
    """
    with tempfile.TemporaryDirectory() as folder:
        frame.to_numpy(float).tofile(Path(folder, "data"))
        printed = subprocess.run(["Rscript", "-"], input=script, cwd=folder, capture_output=True, text=True).stdout
    if not printed:
        return None
    seconds, *numbers = map(float, printed.split())
    return seconds, numbers
