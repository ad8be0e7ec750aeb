std = "luajit"
max_line_length = 120 -- stylua keeps to 100, but cannot break a string or an annotation
self = false
exclude_files = { "build*/**", "runs/**" }

files["spec"] = { std = "+busted" }
files["lua/types"] = { unused = false, unused_args = false }
