-- wrk script: GET /api/entries/{entryId} for each id of a file in turn. Arguments: service key, file.
local requests, sent = {}, 0

function init(args)
  for id in io.lines(args[2]) do
    requests[#requests + 1] = wrk.format("GET", "/api/entries/" .. id, { Authorization = "Bearer " .. args[1] })
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary)
  local errors = summary.errors
  local failed = errors.status + errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format("%d %d %f\n", summary.requests, failed, summary.duration / 1e6))
end
