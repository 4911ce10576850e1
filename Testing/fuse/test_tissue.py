"""The stage after fusion, on a trunk that is drawn here, with atlases that lie on it as they are."""

import numpy as np
import pytest

from AtlasFusionLogic.core.atlas import PreparedScan, stored_intensity
from AtlasFusionLogic.core.volume import Grid
from AtlasFusionLogic.fuse.tissue import patient_tissue
from Testing.arrays import atlas_from, scan_from
from Testing.cases import dice, fuse, limb, make_case

GRID = Grid.axial((40, 76, 116), (4, 3, 3))
X, Y, Z = np.moveaxis(GRID.points_mm() - GRID.to_mm(np.subtract(GRID.shape, 1) / 2), -1, 0)
HU = {"air": -1000, "fat": -90, "muscle": 50, "cortex": 1100, "marrow": 250, "gas": -1000, "lung": -820}
HU |= {"urine": 10, "tendon": 90, "void": 50}
CONTRASTS = {
    "T1": {"fat": 1.0, "muscle": 0.35, "marrow": 0.8, "urine": 0.15},
    "T2": {"fat": 0.8, "muscle": 0.16, "marrow": 0.6, "urine": 1.3},
    "fat-suppressed": {"fat": 0.25, "muscle": 0.8, "marrow": 0.3, "urine": 0.5},
}


def ball(x, y, radius, z=0):
    return np.sqrt((X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2) < radius


def rod(x, y, radius):
    return np.hypot(X - x, Y - y) < radius


def trunk(*changes):
    """The name of each voxel's tissue: fat around muscle, two long bones, then each (tissue, mask)."""
    layers = [("fat", np.hypot(X / 165, Y / 105) < 1), ("muscle", np.hypot(X / 145, Y / 85) < 1)]
    layers += [(name, rod(-100, 20, r) | rod(100, 20, r)) for name, r in (("cortex", 19), ("marrow", 13))]
    tissues = np.zeros(GRID.shape, int)
    for name, mask in (*layers, *changes):
        tissues[mask] = list(HU).index(name)
    return tissues


def image(tissues, contrast="T1", seed=0):
    levels = {"lung": 0.04} | (CONTRASTS[contrast] if isinstance(contrast, str) else contrast)
    noise = np.random.default_rng(seed).normal(0, 0.015, (2, *GRID.shape))
    return np.hypot(np.array([levels.get(name, 0) for name in HU])[tissues] + noise[0], noise[1]) * (
        tissues > 0
    )


def atlas(name, tissues, contrast="T1", ct=True):
    hu = np.array(list(HU.values()))[tissues]
    known = {"ct": hu} if ct else {"labels": hu > 180}
    return atlas_from(name, image(tissues, contrast, 1), GRID, body=tissues > 0, **known)


def stage(patient, theirs=None, contrast="T1", ct=True, scan=None, method="majority-vote"):
    atlases = [atlas(f"a{n}", trunk() if theirs is None else theirs, contrast, ct) for n in range(2)]
    scan = scan or scan_from(image(patient, contrast), GRID, patient > 0)
    return patient_tissue(scan, fuse(method, make_case(atlases, scan)))


@pytest.mark.parametrize("ct", [True, False], ids=["CT", "labels"])
@pytest.mark.parametrize("contrast", CONTRASTS)
def test_fat_water_and_gas_follow_the_patient_and_not_the_atlases(contrast, ct):
    patient = trunk(("fat", ball(-40, -30, 25)), ("gas", ball(30, -40, 18)))
    theirs = trunk(("fat", ball(-30, 45, 25)), ("gas", ball(40, 40, 25)))
    found = stage(patient, theirs, contrast, ct)
    fat, water = (HU["fat"], HU["muscle"]) if ct else (-100, 40)
    assert found.pseudo_ct[ball(-40, -30, 17)].mean() == pytest.approx(fat, abs=10)
    assert found.pseudo_ct[ball(-30, 45, 25) | ball(40, 40, 25)].mean() == pytest.approx(water, abs=5)
    assert found.pseudo_ct[ball(30, -40, 15)].mean() < -950
    assert found.pseudo_ct[(patient > 0) & ~ball(30, -40, 21)].min() > -150
    assert found.doubtful is None


def test_bone_has_the_atlases_values_and_soft_tissue_goes_on_under_it():
    found = stage(trunk())
    cortex, marrow = rod(100, 20, 19) & ~rod(100, 20, 13), rod(100, 20, 13)
    assert (found.pseudo_ct[cortex] == 1100).all()
    assert (found.pseudo_ct[marrow] == 250).all()
    assert -90 <= found.soft_tissue[cortex | marrow].min() <= found.soft_tissue[cortex | marrow].max() <= 50


def test_without_cts_bone_has_bulk_values():
    hu = stage(trunk(), ct=False).pseudo_ct
    assert (hu[rod(100, 20, 19) & ~rod(100, 20, 13)] == 900).all()
    assert (hu[rod(100, 20, 13)] == 250).all()


def test_bone_beyond_the_only_ct_has_bulk_values():
    whole = atlas("ct", trunk())
    half = np.s_[:20, 0:76, 0:116]
    short = atlas_from(
        "ct", whole.intensity()[half], GRID.crop((slice(0, 20), *half[1:])), ct=whole.arrays["ct"][half]
    )
    case = make_case([short, atlas("labels", trunk(), ct=False)], whole)
    hu, cortex = patient_tissue(whole, fuse("majority-vote", case)).pseudo_ct, trunk() == 3
    assert (hu[:16][cortex[:16]] == 1100).all()
    assert (hu[24:][cortex[24:]] == 900).all()


@pytest.mark.parametrize("contrast", CONTRASTS)
def test_lung_that_no_atlas_has_is_lung(contrast):
    hu = stage(trunk(("lung", rod(-20, 0, 50))), contrast=contrast).pseudo_ct
    assert np.median(hu[rod(-20, 0, 45)]) == pytest.approx(-750, abs=30)


def test_lung_has_the_atlases_value():
    hu = stage(trunk(("lung", rod(-20, 0, 50))), trunk(("lung", rod(0, 0, 50)))).pseudo_ct
    assert np.median(hu[rod(-20, 0, 45)]) == -820
    assert hu[rod(42, 0, 6)].min() > 0


def test_in_a_water_image_fat_is_fat_and_lung_as_dark_as_it_is_lung():
    tissues = trunk(("lung", rod(-35, 0, 40)), ("fat", rod(45, -30, 32)))
    hu = stage(tissues, tissues, {"fat": 0.08, "lung": 0.08, "muscle": 0.9, "marrow": 0.2}).pseudo_ct
    assert np.median(hu[rod(-35, 0, 34)]) == -820
    assert hu[rod(45, -30, 26)].mean() == pytest.approx(-90, abs=5)


def test_urine_tendon_and_cortex_that_the_atlases_miss_are_no_gas():
    shaft = [("cortex", rod(0, 45, 18)), ("marrow", rod(0, 45, 8))]
    patient = trunk(("urine", ball(0, -30, 35)), ("tendon", rod(0, 97, 6)), *shaft)
    assert stage(patient, ct=False).pseudo_ct[patient > 0].min() > -150


def test_urine_that_is_brighter_than_fat_is_water():
    assert stage(trunk(("urine", ball(0, -20, 35))), contrast="T2").pseudo_ct[ball(0, -20, 28)].min() > 30


def test_a_liver_halfway_to_the_brightness_of_fat_is_water():
    liver = trunk(("urine", np.hypot(X / 70, Y / 75) < 1))
    hu = stage(liver, contrast=CONTRASTS["T1"] | {"urine": 0.68}).pseudo_ct
    assert hu[rod(0, 0, 55)].mean() > 30


def test_the_faded_end_planes_of_a_slab_are_no_gas():
    patient = trunk()
    fading = np.interp(np.abs(Z), [50, 66], [1, 0.22])
    scan = scan_from(image(patient) * fading, GRID, patient > 0)
    assert stage(patient, scan=scan).pseudo_ct[patient > 0].min() > -150


def test_a_dark_last_plane_is_no_cortex():
    scan = scan_from(image(trunk()) * np.where(Z > 75, 0.05, 1), GRID, trunk() > 0)
    assert (stage(trunk(), scan=scan, ct=False).pseudo_ct[rod(100, 20, 13)] == 250).all()


@pytest.mark.parametrize("saved", [("water", "fat"), ("fat",), ("water",)])
def test_dixon_images_tell_fat_from_a_tumour_that_is_as_bright(saved):
    patient = trunk(("fat", ball(-40, -30, 25)), ("urine", ball(40, -30, 25)))
    images = {
        "fat": image(patient, {"fat": 0.95, "marrow": 0.6}),
        "water": image(patient, {"muscle": 0.35, "marrow": 0.2, "urine": 0.95}, 2),
    }
    arrays = {name: stored_intensity(images[name]) for name in saved}
    arrays |= {"mr": stored_intensity(sum(images.values())), "body": patient > 0}
    hu = stage(patient, scan=PreparedScan(key="dixon", grid=GRID, arrays=arrays)).pseudo_ct
    assert hu[ball(-40, -30, 20)].mean() == pytest.approx(-90, abs=5)
    assert hu[ball(40, -30, 20)].mean() == pytest.approx(50, abs=5)


def test_two_echoes_give_the_share_of_fat_in_a_fatty_muscle():
    patient, mixed = trunk(), ball(0, 0, 30)
    fat, water = 0.25 * 1.0, 0.75 * 0.35
    echoes = {"mr": fat + water, "out_of_phase": water - fat}
    arrays = {
        name: stored_intensity(np.where(mixed, level, image(patient))) for name, level in echoes.items()
    }
    scan = PreparedScan(key="echoes", grid=GRID, arrays=arrays | {"body": patient > 0})
    assert stage(patient, scan=scan).pseudo_ct[ball(0, 0, 22)].mean() == pytest.approx(15, abs=4)


@pytest.mark.parametrize("method", ["majority-vote", "local-msd"])
@pytest.mark.parametrize("contrast", CONTRASTS)
def test_a_removed_bone_is_not_drawn_and_the_other_is(contrast, method):
    found = stage(trunk(("muscle", rod(100, 20, 20))), contrast=contrast, method=method)
    assert found.bone[rod(100, 20, 19)].mean() < 0.1
    assert found.doubtful[rod(100, 20, 19)].all()
    assert found.bone[rod(-100, 20, 19)].all()
    assert not found.doubtful[X < 0].any()


def test_marrow_that_a_tumour_has_replaced_inside_sound_cortex_is_still_bone():
    found = stage(trunk(("muscle", rod(100, 20, 13))))
    assert found.bone[rod(100, 20, 19)].all()


@pytest.mark.parametrize("contrast", CONTRASTS)
def test_a_void_is_neither_bone_nor_air(contrast):
    void = ball(100, 20, 33)
    found = stage(trunk(("void", void)), contrast=contrast)
    assert found.void[void].mean() > 0.95
    assert found.bone[void].mean() < 0.02
    assert np.median(found.pseudo_ct[void]) == 50
    assert found.bone[rod(100, 20, 19) & (np.abs(Z) > 45)].all()


def test_gas_beside_a_bone_is_no_void():
    found = stage(trunk(("gas", ball(55, 20, 25))))
    assert found.void is None
    assert found.pseudo_ct[ball(55, 20, 18)].max() < -900


def test_the_silent_wedge_of_a_tilted_scan_is_no_gas():
    patient = trunk()
    scan = scan_from(image(patient) * (Z + 0.1 * X < 65), GRID, patient > 0)
    assert stage(patient, scan=scan).pseudo_ct[patient > 0].min() > -150


@pytest.mark.parametrize("mr", [lambda mr: mr, np.ones_like, np.zeros_like], ids=["limb", "uniform", "dark"])
def test_a_tiny_or_featureless_scan_gives_ct_numbers(mr):
    scan = scan_from(mr(limb().mr), limb().grid)
    with np.errstate(all="raise", under="ignore"):
        hu = patient_tissue(scan, fuse("majority-vote", make_case(scan=scan))).pseudo_ct
    assert -1000 <= hu.min() <= hu.max() <= 1010


@pytest.mark.parametrize("ct", [True, False])
def test_a_shaft_that_no_atlas_has_is_drawn_from_the_image(ct):
    cortex = rod(0, -30, 14) & ~rod(0, -30, 8)
    found = stage(trunk(("cortex", cortex), ("marrow", rod(0, -30, 8))), ct=ct)
    assert dice(found.unclaimed, rod(0, -30, 14)) > 0.9
    assert found.skeleton[rod(0, -30, 12)].all()
    assert (found.pseudo_ct[cortex] > 800).mean() > 0.9
    assert (found.bone[cortex].mean() > 0.9) == ct  # labels say what the mask holds


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [("tendon", rod(0, -30, 9))],
        [("tendon", ball(0, -30, 16)), ("fat", ball(0, -30, 10))],
        [("tendon", rod(0, -30, 14)), ("muscle", rod(0, -30, 8))],
    ],
    ids=["nothing", "a tendon", "a capsule around fat", "a sheath around muscle"],
)
def test_other_dark_rings_and_rods_are_no_bone(changes):
    assert stage(trunk(*changes)).unclaimed is None
