return { batch = require("luatrain.data.batch") }
