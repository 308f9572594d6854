"""What a renderer worker reads."""

from pressrun.scripting.settings import ScriptSettings
from pressrun_renderer.pdf.settings import PdfSettings
from pressrun_renderer.settings import RendererSettings
from pressrun_renderer.xlsx.settings import XlsxSettings


class RenderSettings(RendererSettings, ScriptSettings, XlsxSettings, PdfSettings):
    """The renderer's settings, with those of scripts and of each format."""
