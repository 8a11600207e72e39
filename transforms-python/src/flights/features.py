"""What the model may know: the schedule, and weather observed before the departure time."""

LABEL = "late"

WEATHER = ["temp", "dewp", "humid", "wind_speed", "wind_gust", "precip", "pressure", "visib"]
SCHEDULE = ["weekday", "sched_dep_time", "sched_arr_time", "distance", "departures_in_hour"]
FEATURES = SCHEDULE + WEATHER
ROUTE = ["carrier", "origin", "dest"]
