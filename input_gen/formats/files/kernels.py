"""Reads many ranges of many local files in one call."""

from input_gen.engine.jit.kernel import Bytes, Integers, OutBytes, kernel
from input_gen.engine.jit.memory import close_file, open_file, read_file


@kernel
def read_ranges(
    paths: Bytes, files: Integers, offsets: Integers, edges: Integers, out: OutBytes
) -> int:
    """Returns how many ranges it has read, which is all unless a file cannot be opened or read.

    A file that ends too soon leaves the rest of its range as it was.

    Args:
        files: For each range, where its file's path begins among the `paths`.
        offsets: Where it begins in that file.
        edges: Where it begins in `out`, and where the last one ends.
    """
    descriptor = -1
    for at in range(len(files)):
        if descriptor < 0:
            descriptor = open_file(paths, files[at])
            if descriptor < 0:
                return at
        size = edges[at + 1] - edges[at]
        done = 0
        count = 1
        while done < size and count > 0:
            count = read_file(descriptor, out, edges[at] + done, size - done, offsets[at] + done)
            done += count
        if count < 0 or at + 1 == len(files) or files[at + 1] != files[at]:
            close_file(descriptor)
            descriptor = -1
        if count < 0:
            return at
    return len(files)
