base: &base {tp: 2, name: "007"}
job:
  <<: *base
  tp: 4
  rates: [1e-5, 3, ~, true]
