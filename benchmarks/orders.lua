-- wrk script: one POST /api/orders for each buyer, with the buyers in scattered order.
-- Arguments: service key, buyers, items, line items in an order, "keyed" or "keyless", and two files that may be
-- "": of buyers' JWTs to use in turn, and of the fields that name each request's buyer.
local STRIDE = 1000003 -- A prime, so that stepping by it meets every buyer once.
local sent = 0
local key, buyers, items, line_items, keyed, tokens, fields, head

function init(args)
  key, buyers, items, line_items = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  keyed, tokens = args[5] == "keyed", args[6] ~= "" and io.lines(args[6])
  fields = args[7] ~= "" and io.lines(args[7])
  local path = wrk.path == "/" and "/api/orders" or wrk.path
  head = "POST " .. path .. " HTTP/1.1\r\nHost: " .. wrk.host .. "\r\nContent-Type: application/json\r\n"
  if wrk.headers["Origin"] then head = head .. "Origin: " .. wrk.headers["Origin"] .. "\r\n" end
end

-- Different items, picked and listed at random.
local function cart()
  local picked, listed = {}, {}
  while #listed < line_items do
    local id = math.random(items)
    if not picked[id] then picked[id], listed[#listed + 1] = true, string.format('{"goodsId":%d,"quantity":1}', id) end
  end
  return '"lineItems":[' .. table.concat(listed, ",") .. "]"
end

function request()
  sent = sent + 1
  local user = fields and fields() or tokens and "" or string.format(',"userId":"b%d"', sent * STRIDE % buyers)
  local body = line_items > 1 and "{" .. cart() .. user .. "}" or string.format('{"goodsId":%d%s}', sent % items + 1, user)
  return string.format(
    "%sAuthorization: Bearer %s\r\n%sContent-Length: %d\r\n\r\n%s",
    head,
    tokens and tokens() or key,
    keyed and string.format("Idempotency-Key: cart-%d\r\n", sent) or "",
    #body,
    body
  )
end

function done(summary)
  local errors = summary.errors
  io.write(string.format(
    '{"answers": %d, "seconds": %f, "refusals": %d, "failures": %d}\n',
    summary.requests, summary.duration / 1e6, errors.status, errors.connect + errors.read + errors.write + errors.timeout
  ))
end
