import pandas as pd

from flights.datasets import clean, metrics, raw, score, split, train, train_direct
from flights.features import FEATURES, WEATHER


def test_a_flight_gets_the_weather_of_the_hour_before(workspace):
    noon, hour = pd.Timestamp("2013-06-03 12:00"), pd.Timedelta(hours=1)
    schedule = {"year": 2013, "month": 6, "day": 3, "carrier": "UA", "origin": "EWR", "dest": "ORD"}
    schedule |= {"sched_dep_time": 800, "sched_arr_time": 1000, "distance": 719, "time_hour": noon}
    flights = pd.DataFrame({"flight": [1, 2, 3], "arr_delay": [15, 16, None], **schedule})
    weather = pd.DataFrame(dict.fromkeys(WEATHER, (60.0, 99.0)))
    workspace.put("/flights/raw/flights", flights)
    workspace.put(
        "/flights/raw/weather", weather.assign(origin="EWR", time_hour=[noon - hour, noon])
    )

    workspace.build(clean.clean)

    rows = workspace.dataset("/flights/clean").pandas().sort_values("flight")
    assert rows["late"].tolist() == [0, 1]
    assert rows["temp"].tolist() == [60, 60]
    assert rows["departures_in_hour"].tolist() == [3, 3]


def test_no_feature_is_learnt_only_after_departure():
    assert not {"dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"} & set(FEATURES)


def test_the_pipeline_learns_from_a_sample_of_the_real_flights(workspace):
    workspace.put("/flights/raw/flights", raw.raw_flights().iloc[::20])
    steps = [raw.raw_weather, clean.clean, split.split_by_time, train.train_model]

    results = workspace.build([*steps, score.score_flights, metrics.held_out_metrics])

    trained_on, scored = (workspace.dataset(f"/flights/{n}").pandas() for n in ("train", "scored"))
    assert trained_on["date"].max() < scored["date"].min()
    assert len(trained_on) + len(scored) == workspace.dataset("/flights/clean").rows
    assert 0.6 < results[-1].metrics["auc"] < 0.8

    workspace.build(train_direct.train_with_routes)
    assert "JFK" in workspace.model("/flights/model_with_routes").categories["origin"]
