"""Run Home Assistant's core with only its MQTT integration and automations, under its own Python.

python home_assistant_host.py CONFIG_DIRECTORY BROKER_PORT

The automations are read from automations.json in the directory. Each line on standard input is answered
with a JSON line of the current states, images and notifications. The end of the input stops Home Assistant.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from homeassistant import bootstrap, config_entries, const, core, loader
from homeassistant.auth import auth_manager_from_config
from homeassistant.components import image
from homeassistant.setup import async_setup_component


async def start_home_assistant(directory: Path, broker_port: int) -> Any:
    """Return a running instance. The MQTT integration is configured at the first start in `directory`."""
    (directory / "configuration.yaml").touch()
    hass = core.HomeAssistant(str(directory))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth_manager_from_config(hass, [], [])
    config = {
        "http": {"server_host": ["127.0.0.1"]},
        "automation": json.loads((directory / "automations.json").read_text()),
    }
    for domain in ("homeassistant", "http", "mqtt"):
        assert await async_setup_component(hass, domain, config), domain
    if not hass.config_entries.async_entries("mqtt"):
        flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
        await hass.config_entries.flow.async_configure(
            flow["flow_id"], {"broker": "127.0.0.1", "port": broker_port}
        )
    assert await async_setup_component(hass, "automation", config)
    await hass.async_start()
    return hass


async def read_states(hass: Any) -> dict[str, str]:
    """Return each entity's state. An event's is its type and time, and an image's is its content in hex."""
    states = {}
    for state in hass.states.async_all(("binary_sensor", "event", "image", "sensor")):
        states[state.entity_id] = state.state
        if state.state in (const.STATE_UNKNOWN, const.STATE_UNAVAILABLE):
            continue
        if state.domain == "event":
            states[state.entity_id] = f"{state.attributes['event_type']} {state.state}"
        elif state.domain == "image":
            entity = hass.data[image.DATA_COMPONENT].get_entity(state.entity_id)
            states[state.entity_id] = (await entity.async_image() or b"").hex()
    return states


async def main() -> None:
    """Serve standard input until it ends."""
    hass = await start_home_assistant(Path(sys.argv[1]), int(sys.argv[2]))
    notifications: list[str] = []
    hass.services.async_register("notify", "notify", lambda call: notifications.append(call.data["message"]))
    while await asyncio.to_thread(sys.stdin.readline):
        report = {
            "version": const.__version__,
            "states": await read_states(hass),
            "notifications": notifications,
        }
        print(json.dumps(report), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main())
