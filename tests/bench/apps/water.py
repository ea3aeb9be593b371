"""OpenMM simulates a box of water: particle-mesh Ewald, constrained bonds and Langevin steps of 2 fs."""

import fcntl
import pickle
from pathlib import Path

import openmm
import pyopencl as cl
from device import find_device
from openmm import app, unit
from replica import expect, serve

COMPARED_STEPS = 20


def build_box(side_nm: float) -> tuple[openmm.System, unit.Quantity]:
    field = app.ForceField("tip3p.xml")
    box = app.Modeller(app.Topology(), [])
    box.addSolvent(field, boxSize=openmm.Vec3(side_nm, side_nm, side_nm))
    system = field.createSystem(
        box.topology, nonbondedMethod=app.PME, nonbondedCutoff=0.9 * unit.nanometer, constraints=app.HBonds
    )
    return system, box.positions


def shared_box(side_nm: float, folder: Path) -> tuple[openmm.System, unit.Quantity]:
    """The first replica to ask builds it, which takes seconds."""
    with (folder / f"water-{side_nm}").open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        saved = file.read()
        if not saved:
            saved = pickle.dumps(build_box(side_nm))
            file.write(saved)
    return pickle.loads(saved)


def opencl_properties(device: cl.Device) -> dict[str, str]:
    return {
        "OpenCLPlatformIndex": str(cl.get_platforms().index(device.platform)),
        "DeviceIndex": str(device.platform.get_devices().index(device)),
    }


class Water:
    def __init__(self, device_name: str, side_nm: str, steps: str, folder: str, platform_name: str = "OpenCL") -> None:
        try:
            platform = openmm.Platform.getPlatformByName(platform_name)
        except openmm.OpenMMException as error:
            reasons = [each for each in openmm.Platform.getPluginLoadFailures() if f"MM{platform_name}." in each]
            raise SystemExit(f"{error}. {' '.join(reasons)}") from None
        properties = opencl_properties(find_device(device_name)) if platform_name == "OpenCL" else {}
        system, positions = shared_box(float(side_nm), Path(folder))
        self.steps = int(steps)
        self.atoms = system.getNumParticles()
        self.integrator = openmm.LangevinMiddleIntegrator(300 * unit.kelvin, 1 / unit.picosecond, 2 * unit.femtosecond)
        self.integrator.setRandomNumberSeed(1)
        self.context = openmm.Context(system, self.integrator, platform, properties)
        used = platform.getPropertyValue(self.context, "DeviceName")
        expect(used.strip() == device_name.strip(), f"OpenMM chose {used}")
        self.context.setPositions(positions)
        self.first_energy = self.energy()

    def energy(self) -> float:
        """In kJ/mol for each atom."""
        potential = self.context.getState(getEnergy=True).getPotentialEnergy()
        return potential.value_in_unit(unit.kilojoule_per_mole) / self.atoms

    def findings(self) -> dict[str, float]:
        # Rounding drives trajectories apart, so only their beginnings can be compared.
        self.integrator.step(COMPARED_STEPS)
        return {"first energy": self.first_energy, "later energy": self.energy()}

    def run_round(self) -> int:
        self.integrator.step(self.steps)
        energy = self.energy()
        # The box starts strained, and relaxes towards liquid water's -13.
        expect(-16 < energy < self.first_energy, f"an energy of {energy} kJ/mol for each atom")
        return self.steps


if __name__ == "__main__":
    serve(Water)
