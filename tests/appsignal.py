"""A stand-in built from AppSignal's docs."""

import json

from werkzeug import Response

TOKEN = "hunter2"
ROWS = [
    ("background", "run/short", 300.0),
    ("web", "short", 9000.0),
    ("api", "short", 20.0),
    ("web", "long", 50.0),
    ("background", "long", None),
]


def rest(request, rows=ROWS):
    query = request.json
    if request.headers["Authorization"] != f"Bearer {TOKEN}" or query["site_id"] != "app":
        return Response('{"error": "no"}', 401)
    grouped = {each["Tag"] for each in query["group_by"]}
    if any(set(each["tags"]) - grouped for each in query["select"]) or query["from"] >= query["to"]:
        return Response('{"error": "no"}', 422)
    ids = {(each["field"], each["aggregation"]): each["id"] for each in query["select"]}
    rows = [
        {
            "group": {"namespace": namespace, "action": action},
            "data": {ids["MEAN", "AVERAGE"]: mean, ids["COUNT", "SUM"]: 50},
        }
        for namespace, action, mean in rows
    ]
    return Response(json.dumps({"rows": rows[: query["limit"]]}))


def graphql(request):
    variables = request.json["variables"]
    if (request.args["token"], variables["appId"], variables["timeframe"]) != (
        TOKEN,
        "app",
        "R24H",
    ):
        return Response('{"errors": [{"message": "no"}]}')
    rows = [
        {
            "tags": [{"key": "namespace", "value": namespace}, {"key": "action", "value": action}],
            "fields": [{"key": "mean", "value": mean}, {"key": "count", "value": 50}],
        }
        for namespace, action, mean in ROWS
    ]
    return Response(json.dumps({"data": {"app": {"metrics": {"list": {"rows": rows}}}}}))
