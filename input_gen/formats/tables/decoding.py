"""A text file's content as UTF-8, however it is compressed and encoded."""

import codecs
import contextlib
from collections.abc import Callable, Iterator

from input_gen.errors import DataError
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.opening import opened

UTF_8 = "utf-8"


@contextlib.contextmanager
def text_of(file: TableFile, encoding: str) -> Iterator[Callable[[int], bytes]]:
    """A function that reads on by about so many bytes, and gives none only at the end."""
    with opened(file) as stream:
        decoder = codecs.getincrementaldecoder(encoding)()

        def recoded(size: int) -> bytes:
            while not (text := decoder.decode(data := stream.read(size), final=not data)) and data:
                pass
            return text.encode()

        try:
            if encoding == UTF_8:
                yield stream.read
            else:
                yield recoded
        except UnicodeError:
            raise wrong_encoding(file.path, encoding) from None


def head_of(file: TableFile, encoding: str, size: int) -> tuple[bytes, bool]:
    """About its first `size` bytes, up to a line break, and whether that is all."""
    with text_of(file, encoding) as read:
        head = read(size)
        is_all = not read(1)
        head = head + b"\n" if is_all else head[: max(map(head.rfind, b"\n\r")) + 1]
        if "\0" in head.decode():
            raise DataError(
                f"{file.path}: this is not {encoding.upper()} text, or it is damaged, as it holds "
                "NUL bytes. If Excel saved it as Unicode text, give the encoding 'utf-16'."
            )
    return head, is_all


def wrong_encoding(place: str, encoding: str) -> DataError:
    return DataError(
        f"{place}: this is not {encoding.upper()} text. Save it as UTF-8, or give its encoding: "
        "Excel writes 'cp1252' in western Europe and America, and 'utf-16' for Unicode text."
    )
