"""Tidewell Wholesale, a made-up supplier to cafés and hotels: what it sells, and where."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Region:
    name: str
    weight: int
    """Its share of the customers, relative to the other regions."""
    towns: tuple[str, ...]


@dataclass(frozen=True)
class Category:
    name: str
    margin_percent: int
    peak_month: int
    prices: dict[str, int]
    """Cents, by product."""


REGIONS = (
    Region("Metro", 30, ("Castlemere", "Kingsreach", "Old Quay")),
    Region("Coast", 24, ("Saltwick", "Port Ellery", "Gullhaven")),
    Region("Valley", 19, ("Millbrook Cross", "Orchardleigh", "Fenwater")),
    Region("Lakes", 15, ("Stillmere", "Heron Bay", "Tarnside")),
    Region("Highlands", 12, ("Cairnfoot", "High Larch", "Stonefell")),
)

CATEGORIES = (
    Category(
        "Coffee and tea",
        margin_percent=38,
        peak_month=12,
        prices={
            "House espresso beans, 6 kg": 11400,
            "Single-origin filter coffee, 3 kg": 7950,
            "Decaffeinated beans, 3 kg": 6600,
            "Breakfast tea, 1,000 bags": 4275,
            "Loose green tea, 1 kg": 3890,
            "Drinking chocolate, 5 kg": 5450,
        },
    ),
    Category(
        "Dairy and chilled",
        margin_percent=21,
        peak_month=7,
        prices={
            "Whole milk, 12 × 2 l": 2640,
            "Oat drink, 24 × 1 l": 4320,
            "Unsalted butter, 10 kg": 8900,
            "Mature cheddar, 5 kg": 5725,
            "Free-range eggs, 180": 4860,
            "Greek-style yoghurt, 10 kg": 3450,
        },
    ),
    Category(
        "Pantry",
        margin_percent=29,
        peak_month=11,
        prices={
            "Olive oil, 4 × 5 l": 14800,
            "Bread flour, 25 kg": 2375,
            "Chopped tomatoes, 6 × 2.5 kg": 2190,
            "Arborio rice, 10 kg": 3340,
            "Wildflower honey, 3 kg": 3675,
        },
    ),
    Category(
        "Cold drinks",
        margin_percent=33,
        peak_month=7,
        prices={
            "Sparkling water, 24 × 750 ml": 2280,
            "Pressed apple juice, 12 × 1 l": 3120,
            "Cloudy lemonade, 48 × 330 ml": 4560,
            "Cold-brew concentrate, 5 l": 5990,
        },
    ),
    Category(
        "Bakery",
        margin_percent=35,
        peak_month=12,
        prices={
            "Butter croissants, 120 frozen": 6240,
            "Sourdough loaves, 20 part-baked": 4400,
            "Brioche buns, 96": 3840,
        },
    ),
    Category(
        "Packaging",
        margin_percent=42,
        peak_month=6,
        prices={
            "Compostable cups, 1,000": 7200,
            "Kraft food boxes, 300": 4650,
            "Paper napkins, 4,000": 2950,
        },
    ),
)

SEASON = (0.82, 0.86, 0.95, 1.0, 1.06, 1.12, 1.14, 1.08, 1.0, 1.02, 1.09, 1.2)
"""How busy each month is, from January."""

NAME_STARTS = (
    *("Amber", "Birch", "Bramble", "Cinder", "Clover", "Copper", "Fern", "Hazel", "Juniper"),
    *("Kestrel", "Lantern", "Linden", "Maple", "Otter", "Pebble", "Quill", "Saffron", "Thistle"),
)
NAME_ENDS = ("bank", "court", "field", "gate", "hollow", "mill", "quay", "stone", "wick", "yard")
TRADES = ("Bakery", "Bistro", "Cafés", "Catering", "Coffee House", "Deli", "Hotels", "Kitchens")
STREETS = ("Bridge Street", "Canal Walk", "Foundry Lane", "Market Square", "Station Road")
