oldflame_layer(oldflame_cards STATIC cards.cpp emulation.cpp card_models.cpp)
target_link_libraries(oldflame_cards PRIVATE oldflame_fmt)
