"""Hands on the records that the probe defines."""

from flaky_numeric.probe.events import Device as Device
from flaky_numeric.probe.events import End as End
from flaky_numeric.probe.events import Event as Event
from flaky_numeric.probe.events import Finish as Finish
from flaky_numeric.probe.events import Import as Import
from flaky_numeric.probe.events import Left as Left
from flaky_numeric.probe.events import Listed as Listed
from flaky_numeric.probe.events import Missing as Missing
from flaky_numeric.probe.events import Parameters as Parameters
from flaky_numeric.probe.events import Refusal as Refusal
from flaky_numeric.probe.events import Session as Session
from flaky_numeric.probe.events import Start as Start
