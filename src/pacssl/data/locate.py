"""The readers' result in its older form."""

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.detection import read_images
from pacssl.data.readers.listing import Listing
from pacssl.data.source import Source, as_source


def read_source(listing: Listing, settings: DataSettings) -> Source:
    return as_source(read_images(listing))
