"""The settings of a live session, and of playing a recording to one."""

from dataclasses import dataclass

from organmotion.core.cine import DAY_S
from organmotion.core.settings import Settings, setting
from organmotion.prediction.settings import CLOCK_LIMITS_S, ForecastSettings

_PORTS = (0, 65535)


@dataclass(frozen=True)
class LinkSettings(Settings):
    host: str = setting("127.0.0.1", "the address that the session listens on; only this computer reaches the default")
    port: int = setting(18944, "the OpenIGTLink port, for frames or trace values in, and forecasts out", _PORTS)
    mrd_port: int = setting(9002, "the port for spokes, as an MRD stream", _PORTS)
    pace: float = setting(1.0, "play a recording this many times as fast as it was acquired", (0.01, 10_000))


@dataclass(frozen=True)
class LiveSettings(LinkSettings, ForecastSettings):
    """For `predict_live`. A port of 0 is any free one."""

    until_s: float | None = setting(None, "end this long after the first sample (default: with the stream)", (0, DAY_S))


@dataclass(frozen=True)
class PlaySettings(LinkSettings):
    """For `play_recording`."""

    from_s: float | None = setting(None, "play from this time (default: the start)", CLOCK_LIMITS_S)
    until_s: float | None = setting(None, "play until this time (default: the end)", CLOCK_LIMITS_S)
    frame_interval_s: float | None = setting(None, "the time from one frame to the next, if the cine has no times")
