import math

import httpx2
import pytest
from scipy import stats

from smoothcert.errors import InputError
from smoothcert.results.bounds import answer, ceilings_at
from smoothcert.schemas.smoothing_query import SmoothingQuery
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import check_request


def ask(**fields):
    return answer(SmoothingQuery(**{"sigma": 1, "dimension": 3072} | fields))


def get(service, **fields):
    return httpx2.get(f"{service.url}/v1/bounds/smoothing", params={"p": 0.9, "sigma": 1, "dimension": 3072} | fields)


def test_the_route_gives_the_certificate_and_the_ceilings_apart(service):
    body = get(service).json()
    assert body["radius"] == pytest.approx(1.281551565545)
    assert body["ceilings"]["wu"] == pytest.approx(1.337744386639)
    assert min(body["ceilings"].values()) >= body["radius"] > body["comparison"]["hayes_divergence"]
    assert body["reasons"] == {}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"p": 0.5}, "above 0.5 and below 1"),
        ({"p": 1}, "above 0.5 and below 1"),
        ({"p": 99.9}, "such as 0.999"),
        ({"p": "nan"}, "finite"),
        ({"dimension": 1}, "at least 2"),
        ({"norm": "l0"}, "l1, l2, linf"),
        ({"norm": "euclidean"}, "l1, l2, linf"),
        ({"noise": "spherical"}, "needs an exponent"),
        ({"exponent": 2}, "Only spherical"),
        ({"noise": "uniform"}, "cube"),
        ({"sgima": 1}, "sgima"),
    ],
)
def test_a_refusal_says_what_would_work(service, fields, words):
    response = get(service, **fields)
    assert response.status_code == 422
    assert words in response.text


@pytest.mark.parametrize(
    ("fields", "absent"),
    [
        ({"p": 1 - 1e-7}, {"wu_simple": "5e-7"}),
        ({"p": 0.9, "norm": "l1.5"}, {"kumar_iid": "from l2 up", "kumar_generalized_gaussian": "from l2 up"}),
        ({"p": 0.9, "dimension": 9}, {"kumar_generalized_gaussian": "d = 9"}),
        ({"p": 0.9, "noise": "cube"}, {"kumar_generalized_gaussian": "laplace", "hayes_divergence": "gaussian"}),
        (
            {"p": 0.9, "noise": "ball"},
            {"kumar_iid": "independent", "kumar_generalized_gaussian": "laplace", "hayes_divergence": "gaussian"},
        ),
    ],
)
def test_a_figure_that_does_not_apply_is_null_with_its_reason(fields, absent):
    found = ask(**fields)
    figures = dict(found.ceilings) | dict(found.comparison)
    assert {name for name, value in figures.items() if value is None} == absent.keys() == found.reasons.keys()
    assert all(words in found.reasons[name] for name, words in absent.items())


def test_rates_without_a_ceiling_and_one_dimension():
    minority, ordinary, unanimous = ceilings_at([0.4, 0.9, 1], make_noise("laplace", sigma=1, dimension=1), 2)
    assert "not above 1/2" in minority.reasons["halfspace"]
    assert "Every vote agreed" in unanimous.reasons["halfspace"]
    assert "2 dimensions" in ordinary.reasons["wu"]
    assert ordinary.ceilings.halfspace == pytest.approx(1.138044461781)


def test_any_norm():
    assert ask(p=0.9, norm="l3").radius == pytest.approx(1.281551565545 * 3072 ** (1 / 3 - 1 / 2))
    assert ask(p=0.9, norm="linf").ceilings.wu == pytest.approx(1.337744386639 / math.sqrt(3072))


def test_the_inverse_names_the_least_draws():
    found = ask(radius=3)
    assert found.radius is None
    assert found.wanted.reachable
    assert found.wanted.p_needed == pytest.approx(stats.norm.cdf(3))
    n = found.wanted.draws_needed
    job = {"noise": "gaussian", "sigma": 1, "exponent": None, "dimension": 3072, "norm": "l2"}
    check_request(n=n, alpha=0.001, radii=[3], **job)
    with pytest.raises(InputError, match=f"at least {n};"):
        check_request(n=n - 1, alpha=0.001, radii=[3], **job)
    assert n == pytest.approx(math.log(0.001) / stats.norm.logcdf(3), rel=1e-3)


def test_the_draws_at_a_vote_rate_succeed_half_of_the_time():
    wanted = ask(radius=1.2, p=0.9).wanted
    n = wanted.draws_at_p
    passing = stats.binom.isf(0.001, n, wanted.p_needed)
    assert stats.binom.sf(passing, n, 0.9) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"radius": 2, "noise": "cube", "norm": "l1"}, "more than 1.733"),
        ({"radius": 5.05}, "past the largest n"),
        ({"radius": 100}, "σ above 26.2"),
        ({"radius": 1e300, "sigma": 1e-9}, "no vote rate"),
        ({"radius": 2, "p": 0.9}, "not more draws"),
    ],
)
def test_a_radius_out_of_reach_says_why(fields, words):
    wanted = ask(**fields).wanted
    assert not wanted.reachable
    assert words in wanted.explanation


def test_a_query_must_ask_something():
    with pytest.raises(ValueError, match="Give a vote rate"):
        ask()
