"""`pytools zeek`"""

import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from pytools.cli.console import say
from pytools.errors import InputError

app = typer.Typer(no_args_is_help=True, help="The Zeek plugin that writes flow_shape.log.")


@app.command()
def install(
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="A folder on ZEEK_PLUGIN_PATH. Default: Zeek's own plugin folder."),
    ] = None,
) -> None:
    """Install the plugin, or update it, so that a plain `zeek -r` writes flow_shape.log."""
    from pytools.files import shipped, written_whole

    target, source = (folder or _plugin_folder()) / "FlowShape", shipped("zeek-scripts")
    for path in [*source.glob("scripts/*.zeek"), source / "__zeek_plugin__"]:
        with written_whole(target / path.relative_to(source)) as scratch:
            shutil.copyfile(path, scratch)
    say(f"installed the plugin in {target}; restart a running Zeek to load it")


def _plugin_folder() -> Path:
    zeek = shutil.which("zeek")
    config = shutil.which("zeek-config", path=Path(zeek).resolve().parent if zeek else None)
    if config is None:
        raise InputError(
            "zeek-config is not on PATH: add Zeek's bin folder, or name a plugin folder with --dir"
        )
    return Path(
        subprocess.run([config, "--plugin_dir"], capture_output=True, text=True, check=True).stdout.strip()
    )
