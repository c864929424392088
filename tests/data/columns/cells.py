from mlcore.data.columns.declared import Column
from mlcore.data.readers.digests import undigested
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.storage import locate


def read_column(file, kind, options=None, **settings):
    """The batches of a file, with its column `cell` as this type."""
    column = Column(name="cell", type=kind, **(options or {}))
    return list(read_piece(FilePiece(undigested(locate(file).stat())), ParseSettings(columns=[column], **settings)))
