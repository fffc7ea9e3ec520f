"""`webnn devices`."""

from __future__ import annotations

from dataclasses import asdict

import click

import webnn

from .output import print_json, print_table


@click.command("devices")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(as_json: bool) -> None:
    """List the devices that can be used on this computer."""
    found = webnn.devices()
    if as_json:
        print_json([asdict(device) for device in found])
    else:
        rows = ([device.name, device.kind, "yes" if device.software else "no", device.description] for device in found)
        print_table(["name", "kind", "software", "description"], rows)
