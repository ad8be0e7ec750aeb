-- Seeded random values for property specs, independent of the library's own generator.
local Generator = {}
Generator.__index = Generator

local MODULUS, MULTIPLIER = 2 ^ 31 - 1, 48271 -- Park and Miller's; every product is exact

function Generator.new(seed)
  local self = setmetatable({ state = seed % (MODULUS - 1) + 1 }, Generator)
  self:list(4) -- small seeds start with small values
  return self
end

-- Between low and high; by default between 0 and 1.
function Generator:uniform(low, high)
  self.state = self.state * MULTIPLIER % MODULUS
  low, high = low or 0, high or 1
  return low + (high - low) * self.state / MODULUS
end

function Generator:normal()
  return math.sqrt(-2 * math.log(self:uniform())) * math.cos(2 * math.pi * self:uniform())
end

-- From low to high, both included.
function Generator:integer(low, high)
  return math.floor(self:uniform(low, high + 1))
end

function Generator:pick(list)
  return list[self:integer(1, #list)]
end

-- `count` results of make(i); by default normal numbers.
function Generator:list(count, make)
  local list = {}
  for i = 1, count do
    if make then
      list[i] = make(i)
    else
      list[i] = self:normal()
    end
  end
  return list
end

return Generator
